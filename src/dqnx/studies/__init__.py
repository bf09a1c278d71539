"""Many runs: sweeps and searches, on this machine or on a cluster."""
