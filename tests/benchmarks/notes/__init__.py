"""An app with extra tools, so that the platform's turn has as many tools as the baselines'."""
