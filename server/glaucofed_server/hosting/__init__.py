"""The server as a service: enrolment, the SuperLink behind its gateway, queued runs and the operator's page."""
