"""The typed working copies that attempts change, and the patches that come of them."""
