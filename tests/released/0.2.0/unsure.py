class Model:
    def extract(self, texts, labels):
        """The first word is a person, and it is less sure of Mary."""
        return [[_person(text.split()[0])] for text in texts]


def _person(word):
    return {"start": 0, "end": len(word), "label": "person", "score": 0.4 if word == "Mary" else 0.9}
