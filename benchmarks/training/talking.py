"""Make conversations out of the sets' questions and pages, since none of the sets is a chat between people."""

from kind_training import patterns
from searching import WORD, Searching
from sources import Example, Source, sentences

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question

_PLEASANTRIES = patterns()["pleasantries"]


class Talking(Searching):
    def _conversation(self, source: Source) -> Example:
        """Questions with passages as their answers, or a talk between people with a message or a line for each."""
        is_talk = self._happens(0.6)
        source = (
            self.sets[self.chance.choice(["qmsum-en", "fairytaleqa-en", "doc2dial-en", "selqa-en", "cmrc2018-zh"])]
            if is_talk
            else source
        )
        example = self._reworded(self.chance.choice(source.examples))
        pages = list(
            dict.fromkeys(
                [*example.documents, *source.closest(example.question.text, 6 if is_talk else 14, self.chance)]
            )
        )
        self.chance.shuffle(pages)
        names, messages = self.chance.sample(["Ana: ", "Joel: ", "Mina: ", "Tom: ", "", ""], 2), []
        for page in pages:
            if is_talk:
                own, step = sentences(page), self.chance.randint(1, 3)
                messages += [names[i // step % 2] + " ".join(own[i : i + step]) for i in range(0, len(own), step)]
            else:
                asked = [own.question.text for own in source.by_page.get(page, ()) if own.facts != example.facts]
                messages += [self.chance.choice(asked or [page.title]), page.text[:6000]]
        speaker = next(
            (name for name in names for text in messages if text.startswith(name) and example.facts[0][0] in text), ""
        )
        question = Question(
            f"{speaker.strip(': ')} {example.question.text}".strip() if is_talk else example.question.text
        )
        if is_talk and self._happens(0.4):  # as a search of memory returns it
            days = [Document("\n".join(messages[i : i + 40]), f"Day {i // 40}") for i in range(0, len(messages), 40)]
            return Example(source.name, question, days, example.facts)
        return Example(source.name, question, [Document(text) for text in messages], example.facts, dialogue=True)

    def _small_talk(self, source: Source) -> Example:
        """Two people talk. An answer leans on the question before it, and has chatter around it."""
        chance = self.chance
        source = self.sets[chance.choice([source.name, "fairytaleqa-en", "selqa-en"])]
        asked, names = chance.choice(source.examples), chance.sample(["Ana", "Joel", "Mina", "Tom"], 2)
        pages = source.closest(asked.question.text, 20, chance)
        others = [own for page in pages for own in source.by_page.get(page, ()) if own.facts != asked.facts][:40]
        talk, politeness = self._chatter(source.is_chinese), chance.choice([0, 0.4, 0.8])
        messages, answers = list[str](), list[tuple[Example, str, str]]()

        def say(*parts: str) -> str:
            """The next speaker's name. People call each other by name most when they have the least to say."""
            name, other = names[len(messages) % 2], names[1 - len(messages) % 2]
            polite = [own.format(x=other) for own in chance.sample(_PLEASANTRIES[source.is_chinese], 2)]
            first, last = ([own] * self._happens(politeness) for own in polite)
            messages.append(f"{name}: " + " ".join([*first, *parts, *last]))
            return name

        for own in chance.sample([asked, *others], len(others) + 1):
            text, said = own.question.text, own.facts[0][0].replace("\n", " ")
            if prompted := self._happens(0.5):
                words = WORD.findall(said)
                said = "".join(w for w in words if w.strip().lower() not in text.lower() or self._happens(0.4)) or said
            said = ("我" if source.is_chinese else "I ") * self._happens(0.6 if own is asked else 0.3) + said.strip()
            prompt = [self._some_words(text, 0.8).strip(" ?？") + "?"] * prompted
            say(*chance.choices(talk, k=chance.randint(not prompt, 2)), *prompt)
            before, after = (chance.choices(talk, k=chance.randint(0, 2)) for _ in range(2))
            answers.append((own, say(*before, said, *after), said))
            if self._happens(0.5):
                say(chance.choice(talk))
        question, facts = self._about_a_speaker(asked, answers)
        if self._happens(0.3):
            days = [Document("\n".join(messages[i : i + 20]), f"Day {i // 20}") for i in range(0, len(messages), 20)]
            return Example(source.name, question, days, facts)
        return Example(source.name, question, [Document(text) for text in messages], facts, dialogue=True)

    def _chatter(self, is_chinese: bool) -> list[str]:
        """The short remarks of a few meetings."""
        pages = self.chance.sample(self.sets["vcsum-zh" if is_chinese else "qmsum-en"].pages, 3)
        remarks = [own for page in pages for own in sentences(page) if len(own.encode()) < 90]
        return [own.partition(": ")[2] or own for own in remarks] or ["OK."]

    def _about_a_speaker(
        self, asked: Example, answers: list[tuple[Example, str, str]]
    ) -> tuple[Question, list[list[str]]]:
        """`answers` has the speaker and the words of each example's answer."""
        speaker, answer = next((name, said) for own, name, said in answers if own is asked)
        text, facts = self.synonyms.reworded(asked.question.text, self.chance.choice([0, 0.4]), self.chance), [[answer]]
        if self._happens(0.3):  # it names a subject in words of its own, and needs all that the speaker said of it
            text = self.synonyms.reworded(self._some_words(asked.question.text, 0.5), 0.9, self.chance) or text
            facts += [
                [said]
                for own, name, said in answers
                if own is not asked and name == speaker and own.documents[0] == asked.documents[0]
            ][:4]
        return Question(f"{speaker} {text}"), facts
