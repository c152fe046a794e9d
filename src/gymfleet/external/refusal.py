"""An answer that is not a success."""


class Refused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def bad_request(message: str) -> Refused:
    return Refused(400, "bad_request", message)
