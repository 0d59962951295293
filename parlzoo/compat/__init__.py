"""Code and data from elsewhere: PARL's models and weights, and the import paths of earlier releases."""
