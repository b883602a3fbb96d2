"""Instruments and the site that they send to: the MQTT contract, the device library, the brokers and the bridge."""
