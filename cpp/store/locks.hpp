// File locks that belong to one SQLite connection, and not to the whole process.
//
// SQLite guards a database with POSIX locks. A process loses all of those on a file as soon as it
// closes any descriptor of that file, as a backup or a checksum does. Other processes then write at
// the same time as it does, reuse pages that it is reading, or delete its log. A forked child has
// the opposite trouble: it inherits SQLite's record of the locks, but not the locks.
//
// The locks of an open file description (F_OFD_SETLK) have neither fault, and they conflict with
// the POSIX locks of other programs as they should. SQLite lets its system calls be replaced, so
// these three make it use such locks for a store's files, and leave all other files as they were:
//
//   open   notes which descriptors are of a store's files, and which process opened them.
//   fstat  gives each of those a device number of its own. SQLite then takes it for a file that it
//          has not seen, and so shares no record of locks between connections.
//   fcntl  takes the description's lock in place of the process's. In a forked child it leaves the
//          inherited descriptions' locks alone, since they are still the parent's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace nnk {

// Returns the addresses of the replacements, by the names that xSetSystemCall knows. They apply to
// files with these names, in any folder. A system without such locks gets no replacements: on
// Windows, every lock already belongs to one handle.
std::map<std::string, uintptr_t> calls_for_own_locks(std::vector<std::string> file_names);

}  // namespace nnk
