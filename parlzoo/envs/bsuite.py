"""bsuite's environments."""

BsuiteEnv = BsuiteEnvs = None
