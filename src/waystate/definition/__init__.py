"""What a workflow is: its builder, checks, prover and codecs. It knows no run."""
