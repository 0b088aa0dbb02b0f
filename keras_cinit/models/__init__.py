"""Tools for whole models: audit, reinitialize and calibrate."""
