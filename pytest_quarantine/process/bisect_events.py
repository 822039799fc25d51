"""The events that `plugin.children.bisect_run` sends to `bisection.child`.

The child's instructions have the key "test", with the id of what it is to run, and the key
"watch_files", which says whether it is to send WROTE events.
"""

# If the process dies from now on, that is a failure of the test whose id is the value.
STARTED = "started"
# A test has run, or could not be collected. The values are its id and the data of an `Attempt`.
ENDED = "ended"
# The process is about to create, change or remove the file or folder whose path is the value.
WROTE = "wrote"
# pytest has ended in an orderly way.
FINISHED = "finished"
