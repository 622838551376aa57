// This file decides which of a call's queries are audited, which are probed, and with what budget.
//
// Until there is a graph, a large batch learns its budget from a sample of its own queries, so its
// result depends on nothing that came before. Other calls draw on what the index remembers
// (approximate/recall_memory.hpp), and add to it.
#pragma once

#include "search/query/batch.hpp"

namespace nnk {

// Answers the listed queries with the request's recall, which may be 1.
void search_with_recall(Batch& batch, std::vector<Row> listed, const Sink& sink);

// Answers the listed queries by probing, with a budget from a sample of them. It returns false if
// they are too few for a sample or would be found sooner exactly, and the caller must then answer
// them.
bool search_large_batch(Batch& batch, std::span<const Row> listed, const Sink& sink);

}  // namespace nnk
