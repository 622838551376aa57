"""Operations on files that mean the same on every system.

A file that was opened here can be renamed, replaced or deleted while it is open or mapped, and
those who have it open keep its contents. POSIX works that way, and `windows.py` gets the same
from Windows. So open, delete and replace an index's or a store's files only through this package.
"""

import sys

if sys.platform == "win32":
    from nnklearn._util.files import windows as _system
else:
    from nnklearn._util.files import posix as _system

create, open_to_read, locked = _system.create, _system.open_to_read, _system.locked
delete, replace = _system.delete, _system.replace
make_folder, take_access_from = _system.make_folder, _system.take_access_from
sync_file, sync_folder = _system.sync_file, _system.sync_folder
