// Reading the small text files in which Linux describes a process.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

namespace nnk {

// Returns the file's text, or an empty string if the file cannot be read.
inline std::string read_text(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    char buffer[4096];
    while (const size_t count = std::fread(buffer, 1, sizeof buffer, file))
      text.append(buffer, count);
    std::fclose(file);
  }
  return text;
}

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (size_t first = 0, last; first <= text.size(); first = last + 1) {
    last = std::min(text.find(separator, first), text.size());
    parts.push_back(text.substr(first, last - first));
  }
  return parts;
}

}  // namespace nnk
