"""The ClientApp. Its node config names the site's folder: `site = "/path"`."""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from glaucofed_clients.responder import Responder
from glaucofed_clients.site import Site
from glaucofed_common import wire


def client_app(*, durable: bool = True) -> ClientApp:
    """An app that keeps each site's nodes warm for as long as it lives. `durable` is the audit log's."""
    app, responders = ClientApp(), dict[str, Responder]()

    @app.query()
    def respond(message: Message, context: Context) -> Message:
        folder = str(context.node_config["site"])
        if folder not in responders:
            responders[folder] = Responder(Site.open(Path(folder)), durable=durable)
        reply = responders[folder].respond(wire.from_record(message.content))
        return Message(wire.to_record(reply), reply_to=message)

    return app


app = client_app()
