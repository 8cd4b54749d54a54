"""Tool outputs that users receive in full, while the model receives only a text summary."""

from django.core.files import File
from pydantic import BaseModel

from templates_app.models import StoredFile
from templates_app.storage import store_file


class Output(BaseModel):
    def format_for_model(self) -> str:
        raise NotImplementedError


class FileLink(Output):
    """A downloadable file. Downloading it requires the permissions that the tool call used."""

    id: str
    name: str
    size: int | None  # None if the file is generated on demand.

    @classmethod
    def from_stored_file(cls, file: StoredFile) -> FileLink:
        return cls(id=file.pk, name=file.name, size=file.size)

    @classmethod
    def store(cls, name: str, content: File) -> FileLink:
        return cls.from_stored_file(store_file(name, content))

    def format_for_model(self) -> str:
        return f"file={self.id} name={self.name}. The user has a download button; write no link."
