"""The cache on disk: models, their plans and their packed weights, in files that processes map and so share."""
