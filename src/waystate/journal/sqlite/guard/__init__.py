"""Extra file locking that keeps a SQLite store safe where SQLite's own locks do not.

On Unix a process loses all its POSIX locks on a file when any of its threads closes any descriptor of that file, and
SQLite does not notice. And before 3.51.3, a commit that starts the log afresh while another connection begins a
checkpoint can be lost (the "WAL-reset bug"). So all the connections of a process to one file share a guard.

In this package the "log" is the `-wal` file and the "index" is the `-shm` file. To "fold" the log is to checkpoint it
into the database and delete it, as the last connection does when it closes.
"""
