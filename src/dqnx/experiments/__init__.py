"""Work on whole runs: sweeps, searches, reports, videos and export."""
