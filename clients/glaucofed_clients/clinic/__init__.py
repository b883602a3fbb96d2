"""What a site tells its own clinicians: the page, answers to questions, the gRPC service and the FHIR export."""

PAGE_PORT, GRPC_PORT = 8710, 8711  # the usual ones
