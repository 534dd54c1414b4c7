"""Make conversations out of the sets' questions and pages, since none of the sets is a chat between people."""

from kind_training import PATTERNS
from searching import WORD, Searching, others_on
from sources import Example, Source, sentences

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question

_TALKATIVE_SETS = ("qmsum-en", "fairytaleqa-en", "doc2dial-en", "selqa-en", "cmrc2018-zh")


def _by_day(messages: list[str], a_day: int) -> list[Document]:
    """As a search of memory returns them."""
    return [Document("\n".join(messages[i : i + a_day]), f"Day {i // a_day}") for i in range(0, len(messages), a_day)]


class Talking(Searching):
    def _conversation(self, source: Source) -> Example:
        """Questions with passages as their answers, or a talk between people with a message or a line for each."""
        is_talk = self._happens(0.6)
        if is_talk:
            source = self.sets[self.chance.choice(_TALKATIVE_SETS)]
        example = self._reworded(self.chance.choice(source.examples))
        near = source.closest(example.question.text, 6 if is_talk else 14, self.chance)
        pages = list(dict.fromkeys([*example.documents, *near]))
        self.chance.shuffle(pages)
        names, messages = self.chance.sample(["Ana: ", "Joel: ", "Mina: ", "Tom: ", "", ""], 2), []
        for page in pages:
            if is_talk:
                lines, step = sentences(page), self.chance.randint(1, 3)
                messages += [names[i // step % 2] + " ".join(lines[i : i + step]) for i in range(0, len(lines), step)]
            else:
                asked = [other.question.text for other in others_on([page], source, example)]
                messages += [self.chance.choice(asked or [page.title]), page.text[:6000]]
        evidence, asked_as = example.facts[0][0], example.question.text
        speaker = next((name for name in names for text in messages if text.startswith(name) and evidence in text), "")
        question = Question(f"{speaker.strip(': ')} {asked_as}".strip() if is_talk else asked_as)
        if is_talk and self._happens(0.4):
            return Example(source.name, question, _by_day(messages, 40), example.facts)
        return Example(source.name, question, [Document(text) for text in messages], example.facts, dialogue=True)

    def _small_talk(self, source: Source) -> Example:
        """Two people talk. An answer leans on the question before it, and has chatter around it."""
        chance = self.chance
        source = self.sets[chance.choice([source.name, "fairytaleqa-en", "selqa-en"])]
        asked, names = chance.choice(source.examples), chance.sample(["Ana", "Joel", "Mina", "Tom"], 2)
        others = others_on(source.closest(asked.question.text, 20, chance), source, asked)[:40]
        talk, politeness = self._chatter(source.is_chinese), chance.choice([0, 0.4, 0.8])
        messages, answers = list[str](), list[tuple[Example, str, str]]()

        def say(*parts: str) -> str:
            """The next speaker's name. People call each other by name most when they have the least to say."""
            name, other = names[len(messages) % 2], names[1 - len(messages) % 2]
            polite = [
                phrase.format(x=other) for phrase in chance.sample(PATTERNS["pleasantries"][source.is_chinese], 2)
            ]
            first, last = ([phrase] * self._happens(politeness) for phrase in polite)
            messages.append(f"{name}: " + " ".join([*first, *parts, *last]))
            return name

        for example in chance.sample([asked, *others], len(others) + 1):
            text, said = example.question.text, example.facts[0][0].replace("\n", " ")
            if prompted := self._happens(0.5):
                words = WORD.findall(said)
                said = "".join(w for w in words if w.strip().lower() not in text.lower() or self._happens(0.4)) or said
            said = ("我" if source.is_chinese else "I ") * self._happens(
                0.6 if example is asked else 0.3
            ) + said.strip()
            prompt = [self._some_words(text, 0.8).strip(" ?？") + "?"] * prompted
            say(*chance.choices(talk, k=chance.randint(not prompt, 2)), *prompt)
            before, after = (chance.choices(talk, k=chance.randint(0, 2)) for _ in range(2))
            answers.append((example, say(*before, said, *after), said))
            if self._happens(0.5):
                say(chance.choice(talk))
        question, facts = self._about_a_speaker(asked, answers)
        if self._happens(0.3):
            return Example(source.name, question, _by_day(messages, 20), facts)
        return Example(source.name, question, [Document(text) for text in messages], facts, dialogue=True)

    def _chatter(self, is_chinese: bool) -> list[str]:
        """The short remarks of a few meetings."""
        pages = self.chance.sample(self.sets["vcsum-zh" if is_chinese else "qmsum-en"].pages, 3)
        remarks = [remark for page in pages for remark in sentences(page) if len(remark.encode()) < 90]
        return [remark.partition(": ")[2] or remark for remark in remarks] or ["OK."]

    def _about_a_speaker(
        self, asked: Example, answers: list[tuple[Example, str, str]]
    ) -> tuple[Question, list[list[str]]]:
        """`answers` has the speaker and the words of each example's answer."""
        speaker, answer = next((name, said) for example, name, said in answers if example is asked)
        text, facts = self.synonyms.reworded(asked.question.text, self.chance.choice([0, 0.4]), self.chance), [[answer]]
        if self._happens(0.3):  # it names a subject in words of its own, and needs all that the speaker said of it
            text = self.synonyms.reworded(self._some_words(asked.question.text, 0.5), 0.9, self.chance) or text
            spoken = [(example, said) for example, name, said in answers if name == speaker and example is not asked]
            facts += [[said] for example, said in spoken if example.documents[0] == asked.documents[0]][:4]
        return Question(f"{speaker} {text}"), facts
