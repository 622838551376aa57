// Opening a file on Windows so that others may still rename or delete it.
#pragma once

#ifdef _WIN32
#include <string>

namespace nnk {

// Opens a file for reading, or creates one for reading and writing. Returns the C library's
// descriptor, or else Windows' number for the error, negated.
int open_shared(const std::wstring& path, bool create);

}  // namespace nnk
#endif
