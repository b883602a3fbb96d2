"""The site agent: enrolment, and one outbound connection over which the installed ClientApp answers the server."""
