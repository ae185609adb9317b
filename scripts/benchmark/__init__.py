"""Our speed beside the peers', measured in one run, with the answers checked against each other."""
