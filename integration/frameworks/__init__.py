"""Programs that the framework tests run in processes of their own, and what those tests share."""
