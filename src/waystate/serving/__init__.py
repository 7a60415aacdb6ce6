"""What the gateway and the console share as servers: addresses, secrets and tokens."""
