"""The folder that `launch` and `install` put on PYTHONPATH, so that each new Python process runs its sitecustomize."""
