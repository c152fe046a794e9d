"""An answer that is not a success."""


class Refused(Exception):
    """A refused call, which the server answers with that status and code."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def bad_request(message: str) -> Refused:
    """The refusal of a body that the API cannot use."""
    return Refused(400, "bad_request", message)
