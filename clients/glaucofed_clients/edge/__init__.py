"""Devices, and a site's bridge to them. Both ends share `contract` (topics, payloads) and `link` (a connection).

A reading: `device` puts it in its `outbox`, and `window` says when to send it. At the site, `bridge` hands a batch to
`intake`, which has `vetting` check each reading, stores them, and has `ledger` and `progress` write the receipts.

A model with its preference: `publisher` sees it on the site's shelf, and `updates` packs it and scores with it on the
device.

The broker: `setup` writes the `registry`, the files of `mosquitto` and a device's `credentials`. `service` runs the
bridge and the `embedded` broker, and `overview` shows devices and the quarantine to people.
"""
