"""Parts of the objectives for logs of positives only, such as purchases."""
