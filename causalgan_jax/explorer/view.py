"""All that the page shows for one state of its controls, as plain data."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import shutil
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.controller.inference.posterior import compile_programs
from causalgan_jax.data.images.decoding import open_photograph, require_read_format
from causalgan_jax.errors import CausalGanError, CausalGanWarning, DataError, QueryError
from causalgan_jax.explorer.distributions import ESTIMATE_SAMPLES, Marginal, estimate
from causalgan_jax.explorer.question import SHOWN, Question, field_name, read_question
from causalgan_jax.model.definition import Model
from causalgan_jax.model.framing import at_full_size, photo_format, square_of
from causalgan_jax.queries import rendering
from causalgan_jax.queries.abduction import encode
from causalgan_jax.queries.counterfactuals import counterfactual, describe_changes
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import sample
from causalgan_jax.queries.samples import Samples

CACHED_SIDES = 64  # so that going back to a question draws nothing
CACHED_UPLOADS = 4  # of all open pages together
PREVIEW_SIDE = 800  # pixels, of a photograph on the page

Pairs = tuple[tuple[str, Any], ...]  # labels and their values, in a form that can be a cache's key

# Python's warning filters belong to the whole process, so only one thread at a time may catch warnings.
_WARNINGS_LOCK = threading.Lock()


class Message(NamedTuple):
    level: str  # "warning" or "error"
    text: str


class Individual(NamedTuple):
    samples: Samples | None  # None after an error
    messages: list[Message]


class Upload(NamedTuple):
    """A photograph from the browser. It is kept in memory, and never written to disk."""

    name: str
    photo: Image.Image
    preview: Image.Image
    messages: list[Message]
    encoded: dict[tuple[Pairs, int], Individual]  # the latest encoding, by its true labels and seed


@dataclasses.dataclass
class Side:
    """The answer to one of the two questions that the page compares."""

    do: dict[str, Any]
    given: dict[str, Any]
    samples: Samples | None = None
    marginals: dict[str, Marginal] = dataclasses.field(default_factory=dict)
    messages: list[Message] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class EditedIndividual:
    """The counterfactual of the chosen sample or photograph."""

    upload: Upload | None = None  # if the individual is a photograph
    before: Samples | None = None
    after: Samples | None = None
    preview: Image.Image | None = None  # of the edited photograph
    changes: list[str] = dataclasses.field(default_factory=list)
    messages: list[Message] = dataclasses.field(default_factory=list)


class View(NamedTuple):
    question: Question
    sides: dict[str, Side]
    edit: EditedIndividual


class Explorer:
    """Answers the controls of any number of open pages."""

    def __init__(self, model: Model, workdir: str, notice: str = "") -> None:
        self.model = model
        self.workdir = workdir
        self.notice = notice  # shown at the top of the page
        self.uploads: dict[str, Upload] = {}  # by ticket
        self._side = functools.lru_cache(CACHED_SIDES)(self._draw_side)

    def view(self, fields: Mapping[str, str]) -> View:
        question = read_question(self.model.labels, fields)
        sides = {
            name: self._side(tuple(do.items()), tuple(given.items()), question.seed)
            for name, (do, given) in question.sides().items()
        }
        upload = self.uploads.get(fields.get("photograph", "")) if question.source == "photograph" else None
        return View(question, sides, self._edit(question, sides, upload))

    def keep(self, name: str, content: bytes) -> str:
        """Decodes an uploaded file, and returns its ticket. A bad file raises, and displaces no earlier one."""
        messages: list[Message] = []
        with _reported(messages):
            photo_format(self.model)
            require_read_format(name, "The image")
            photo = open_photograph(io.BytesIO(content), self.model.window)
        if messages and messages[0].level == "error":
            raise DataError(messages[0].text)
        preview = photo.copy()
        preview.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        upload = Upload(name, photo, preview, messages, {})

        ticket = hashlib.sha256(ascii(name).encode() + content).hexdigest()[:32]
        entries = [entry for entry in self.uploads.items() if entry[0] != ticket]
        entries.append((ticket, upload))
        self.uploads = dict(entries[-CACHED_UPLOADS:])  # replaced whole, since other threads read it
        return ticket

    def file(self, fields: Mapping[str, str], part: str) -> bytes:
        """The `left` or `right` samples as a zip, or the picture `before` or `after` the edit as a PNG."""
        _, sides, edit = self.view(fields)
        if part in sides:
            side = sides[part]
            if side.samples is None:
                raise _nothing_to_save(side.messages)
            return _zipped(side.samples)

        individual = {"before": edit.before, "after": edit.after}.get(part)
        if individual is None or individual.images is None:
            raise _nothing_to_save(edit.messages)
        if edit.upload:
            picture = individual.at_full_size(self.model)[0]
        else:
            picture = sheets.picture(np.asarray(individual.images)[0])
        buffer = io.BytesIO()
        picture.save(buffer, "PNG", compress_level=1)  # the default is several times slower on a phone's photograph
        return buffer.getvalue()

    def warm_up(self) -> None:
        """Compiles what a visitor's later questions would otherwise wait for."""
        compile_programs(self.model.controller, self.model.controller_params)
        label = self.model.labels[0]
        question, sides, _ = self.view({field_name("edit", label): label.text(label.typical_codes()[0])})
        image_model = self.model.image_model
        if image_model and image_model.jittable and image_model.can_abduct:
            blank = Image.new("RGB", (16, 16))
            self._edit(question._replace(source="photograph"), sides, Upload("", blank, blank, [], {}))

    def _draw_side(self, do: Pairs, given: Pairs, seed: int) -> Side:
        side = Side(dict(do), dict(given))
        key = jax.random.key(seed)
        with _reported(side.messages):
            many = jax.device_get(sample(self.model, side.do, side.given, n=ESTIMATE_SAMPLES, key=key, images=False))
            columns = zip(self.model.labels, many.codes.T.astype(float), strict=True)
            side.marginals = {label.name: estimate(label, codes) for label, codes in columns}
            side.samples = jax.tree.map(np.copy, many[:SHOWN])
            if self.model.image_model is not None:
                side.samples = jax.device_get(rendering.with_images(self.model, side.samples, split_key(key).images))
        return side

    def _edit(self, question: Question, sides: dict[str, Side], upload: Upload | None) -> EditedIndividual:
        before, messages = self._individual(question, sides, upload)
        edit = EditedIndividual(upload, messages=list(messages))
        if before is None:
            return edit
        with _reported(edit.messages):
            key = jax.random.key(question.seed)
            after = counterfactual(self.model, before, question.edit, key=key) if question.edit else before
            edit.before = before
            edit.after = after
            edit.changes = describe_changes(self.model, before, after, question.edit)
            if upload:
                edit.preview = self._edited_preview(upload, before, after)
        return edit

    def _individual(self, question: Question, sides: dict[str, Side], upload: Upload | None) -> Individual:
        if question.source != "photograph":
            samples = sides[question.source].samples
            if samples is None:
                return Individual(None, [Message("error", "That side has no samples: choose another individual.")])
            return Individual(samples[question.row], [])
        if upload is None:
            missing = "The server holds no photograph for this page: upload one, or choose a sample."
            return Individual(None, [Message("error", missing)])
        # A slider asks for many counterfactuals of one encoding.
        cache_key = (tuple(question.known.items()), question.seed)
        individual = upload.encoded.get(cache_key)
        if individual is None:
            individual = Individual(None, list(upload.messages))
            with _reported(individual.messages):
                individual = individual._replace(samples=self._encode(upload, question))
            upload.encoded.clear()
            upload.encoded[cache_key] = individual
        return individual

    def _encode(self, upload: Upload, question: Question) -> Samples:
        if not rendering.require_image_model(self.model).can_read_labels and self.model.label_reader is None:
            needed = [self.model.graph.names[column] for column in self.model.image_columns]
            if missing := [name for name in needed if name not in question.known]:
                raise QueryError(f"This model cannot read a photograph's labels: give the true {', '.join(missing)}.")
        return encode(self.model, [upload.photo], question.known, key=jax.random.key(question.seed))

    def _edited_preview(self, upload: Upload, before: Samples, after: Samples) -> Image.Image:
        """The edit pasted into the preview. Pasting into a phone's photograph takes seconds, and waits for Save."""
        crop = self.model.crop
        if crop:
            left, _, right, _ = square_of(self.model, upload.photo)
            crop = max(1, round((right - left) * upload.preview.width / upload.photo.width))
        scaled = self.model.replace(crop=crop, source_side=None)
        images = np.asarray(before.images)[0], np.asarray(after.images)[0]
        return at_full_size(scaled, upload.preview, *images, after.fields)


@contextlib.contextmanager
def _reported(messages: list[Message]) -> Iterator[None]:
    """Turns the library's warnings, and an error that ends the block, into messages."""
    with _WARNINGS_LOCK, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CausalGanWarning)
        try:
            yield
        except CausalGanError as error:
            messages.append(Message("error", str(error)))
    distinct_texts = dict.fromkeys(str(warning.message) for warning in caught)
    messages.extend(Message("warning", text) for text in distinct_texts)


def _zipped(samples: Samples) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        folder = f"{temporary}/samples"
        samples.save(folder)
        return Path(shutil.make_archive(folder, "zip", folder)).read_bytes()


def _nothing_to_save(messages: list[Message]) -> QueryError:
    """The error that left nothing to save, if there was one."""
    errors = [message.text for message in messages if message.level == "error"]
    return QueryError(errors[0] if errors else "There is nothing to save.")
