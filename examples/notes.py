"""Keep a tagged set of texts searchable: add, correct, delete, filter and restart.

Texts become rows by hashing their letters, which needs no model. Any embedding does as well.
"""

import json
import tempfile
from pathlib import Path

from sklearn.feature_extraction.text import HashingVectorizer

from nnklearn import Index

embed = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), alternate_sign=False).transform


class Notes:
    """The index holds the rows under the notes' names, and a dictionary holds the rest."""

    def __init__(self, folder):
        self.index_file, self.notes_file = folder / "notes.index", folder / "notes.json"
        if self.index_file.exists():
            self.index = Index.load(self.index_file)
            self.notes = json.loads(self.notes_file.read_text())
        else:
            self.index, self.notes = Index(embed([""])[:0], metric="cosine"), {}

    def write(self, name, text, *tags):
        self.index.add(embed([text]), ids=[name], replace=True)
        self.notes[name] = {"text": text, "tags": tags}

    def delete(self, name):
        self.index.remove([name])
        del self.notes[name]

    def ask(self, question, tag=None):
        among = (
            None if tag is None else [n for n, note in self.notes.items() if tag in note["tags"]]
        )
        name = self.index.search(embed([question]), 1, among=among).ids[0, 0]
        return f"{name}: {self.notes[name]['text']}"

    def save(self):
        self.notes_file.write_text(json.dumps(self.notes))
        self.index.save(self.index_file)


with tempfile.TemporaryDirectory() as place:
    notes = Notes(Path(place))
    notes.write("wifi", "The wifi password is on the fridge", "home")
    notes.write("vpn", "Reset the network password every quarter", "work")
    notes.write("plants", "Water the plants on Sundays", "home")
    notes.write("review", "The design review is on Monday", "work")
    print("added    ", notes.ask("wifi password"))
    print("filtered ", notes.ask("wifi password", tag="work"))

    notes.write("review", "The design review has moved to Thursday", "work")
    print("corrected", notes.ask("when is the review"))
    notes.delete("wifi")
    print("deleted  ", notes.ask("wifi password"))

    notes.save()
    notes = Notes(Path(place))
    notes.write("bins", "Take the bins out on Tuesday night", "home")
    print("restarted", notes.ask("watering", tag="home"), f"({len(notes.index)} notes)")
