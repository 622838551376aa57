"""Search your notes by their meaning and their words together.

Each command is a process of its own, and several can run at once.

    python notes.py add wifi "The wifi password is on the fridge" --tag home
    python notes.py read ../docs/*.md --tag manual      # a note for each file
    python notes.py ask "how do I get online?" --tag home
    python notes.py ask "NNKLEARN_SIMD"                 # a name, which only its words can find
    python notes.py ask "is a write safe from a crash?" --since 2024-01-01 --one-each
    python notes.py tag wifi --tag home --tag guests
    python notes.py list
    python notes.py backup notes-copy
    python notes.py forget wifi

It needs the sentence-transformers package, which downloads a small model.
"""

import argparse
import textwrap
from collections import Counter
from datetime import date
from pathlib import Path

from nnklearn import Store


def embed(texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)


def write(store, paragraphs_by_name, tags):
    """A note's paragraphs replace its earlier ones in one step, so no search sees half of each."""
    ids, records, texts = [], [], []
    for name, paragraphs in paragraphs_by_name.items():
        ids += [f"{name}#{place}" for place in range(len(paragraphs))]
        records += [{"name": name, "tags": tags, "day": date.today()}] * len(paragraphs)
        texts += paragraphs
    rows = embed(texts)  # This is slow, so it comes before other writers are made to wait.
    with store.transaction():
        store.remove(where={"name": {"$in": list(paragraphs_by_name)}})
        store.add(rows, ids=ids, metadata=records, texts=texts)
    print(f"Wrote {len(ids)} of the store's {len(store)} paragraphs.")


def paragraphs_of(path):
    return [
        " ".join(text.split()) for text in path.read_text("utf-8").split("\n\n") if text.strip()
    ]


def ask(store, question, where, one_each):
    group_by = "name" if one_each else None
    found = store.search(embed([question]), 5, text=question, where=where, group_by=group_by)
    for score, record, text in zip(found.scores[0], found.metadata[0], found.texts[0], strict=True):
        print(f"{score:.2f}  {record['name']}: {textwrap.shorten(text, 100)}")


def set_tags(store, names, tags):
    with store.transaction():
        for batch in store.scan({"name": {"$in": names}}):
            store.update(batch.ids, metadata=[{"tags": tags}] * len(batch.ids))


def list_notes(store, where):
    names = Counter(record["name"] for batch in store.scan(where) for record in batch.metadata)
    for name, count in sorted(names.items()):
        print(f"{count:5}  {name}")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = ["add", "read", "ask", "tag", "list", "backup", "forget"]
    parser.add_argument("command", choices=commands)
    parser.add_argument("words", nargs="*", help="a name and a text, files, a question, or names")
    parser.add_argument("--store", default="notes", help="the folder")
    parser.add_argument("--tag", action="append", default=[], help="may be given several times")
    parser.add_argument("--since", type=date.fromisoformat)
    parser.add_argument("--one-each", action="store_true", help="only each note's best paragraph")
    options = parser.parse_args(arguments)
    command, words, tags = options.command, options.words, options.tag
    if not words and command != "list":
        parser.error(f"{command} needs some words")
    where = {"tags": {"$in": tags}} if tags else {}
    where |= {"day": {"$gte": options.since}} if options.since else {}

    with Store(options.store) as store:
        if command == "add":
            write(store, {words[0]: [" ".join(words[1:])]}, tags)
        elif command == "read":
            write(store, {name: paragraphs_of(Path(name)) for name in words}, tags)
        elif command == "ask":
            ask(store, " ".join(words), where, options.one_each)
        elif command == "tag":
            set_tags(store, words, tags)
        elif command == "list":
            list_notes(store, where)
        elif command == "backup":
            store.backup(words[0])
        else:
            print(f"Erased {store.remove(where={'name': {'$in': words}})} paragraphs.")
            store.compact()


if __name__ == "__main__":
    main()
