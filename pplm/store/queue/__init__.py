"""Jobs, their steps and leases, and the workers that claim them."""
