"""What a site tells its own clinicians: the page, answers to questions, the gRPC service and the FHIR export."""
