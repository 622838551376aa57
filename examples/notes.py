"""Search your notes by meaning. Each command is a process of its own, and several can run at once.

    python notes.py add wifi "The wifi password is on the fridge" --tag home
    python notes.py read ../docs/*.md --tag manual      # a note for each paragraph
    python notes.py ask "how do I get online?" --tag home
    python notes.py ask "is a write safe from a crash?" --since 2024-01-01 --diverse
    python notes.py forget wifi

Needs the sentence-transformers package, which downloads a small model.
"""

import argparse
import textwrap
from datetime import date
from pathlib import Path

from nnklearn import Store


def embed(texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)


def write(store, texts_by_name, tag):
    """A note's paragraphs replace its earlier ones, and then any that are left over go."""
    records = [
        {"name": name, "place": place, "text": text, "tag": tag, "day": date.today()}
        for name, texts in texts_by_name.items()
        for place, text in enumerate(texts)
    ]
    if records:
        ids = [f"{record['name']}#{record['place']}" for record in records]
        rows = embed([record["text"] for record in records])
        store.add(rows, ids=ids, metadata=records, replace=True)
    for name, texts in texts_by_name.items() if len(store) else ():
        store.remove(where={"name": name, "place": {"$gte": len(texts)}})
    print(f"Wrote {len(records)} of the store's {len(store)} paragraphs.")


def paragraphs(path):
    return [" ".join(text.split()) for text in path.read_text().split("\n\n") if text.strip()]


def ask(store, question, tag, since, diverse):
    where = ({"tag": tag} if tag else {}) | ({"day": {"$gte": since}} if since else {})
    found = store.search(embed([question]), 20 if diverse else 5, where=where, diverse=diverse)
    for distance, record in list(zip(found.distances[0], found.metadata[0], strict=True))[:5]:
        print(f"{1 - distance:.2f}  {record['name']}: {textwrap.shorten(record['text'], 100)}")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["add", "read", "ask", "forget"])
    parser.add_argument("words", nargs="+", help="a name and a text; files; a question; names")
    parser.add_argument("--store", default="notes", help="the folder")
    parser.add_argument("--tag")
    parser.add_argument("--since", type=date.fromisoformat)
    parser.add_argument("--diverse", action="store_true", help="leave out what repeats")
    options = parser.parse_args(arguments)
    words = options.words
    with Store(options.store) as store:
        if options.command == "add":
            write(store, {words[0]: [" ".join(words[1:])]}, options.tag)
        elif options.command == "read":
            write(store, {name: paragraphs(Path(name)) for name in words}, options.tag)
        elif not len(store):
            print("There are no notes yet.")
        elif options.command == "ask":
            ask(store, " ".join(words), options.tag, options.since, options.diverse)
        else:
            print(f"Erased {store.remove(where={'name': {'$in': words}})} paragraphs.")
            store.compact()


if __name__ == "__main__":
    main()
