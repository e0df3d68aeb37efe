"""The background worker (`worker`) and its supervised subprocess (`worker_subprocess`)."""
