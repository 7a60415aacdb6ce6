"""Other frameworks' agents inside a step. The modules here know no framework, and each subpackage knows one."""
