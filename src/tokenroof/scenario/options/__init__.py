"""Every option, with its type, default and help, in the groups that commands take."""
