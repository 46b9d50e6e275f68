"""Why a kernel fails its golden. A cause is an edit of the golden's recorded steps."""
