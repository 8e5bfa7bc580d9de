"""Serve a saved model over HTTP, on this machine only.

    pip install fastapi uvicorn
    python examples/serve.py model.nk --port 8000
    curl 127.0.0.1:8000/predict --json '{"island": "Dream", "bill_length_mm": 48.1}'

`/predict?top=0` omits the explanation, which takes most of a request's time. Otherwise the response quotes
the `top` nearest training rows, and there is no authentication: expose it only behind a gateway.
"""

import argparse
import logging
import os
import threading
import time
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI, HTTPException, Query

import nearkin as nk

RELOAD_INTERVAL_SECONDS = 0.25
MAX_NEIGHBOR_COUNT = 20

type Cell = str | float | int | bool | None


class ReloadingModel:
    """`current` is the model in the file. A thread replaces it whole, so requests need no lock."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._version, self.current = self._get_file_version(), nk.load(path)
        threading.Thread(target=self._watch_file, daemon=True).start()

    def _get_file_version(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_ino, status.st_mtime_ns

    def _watch_file(self) -> None:
        while True:
            time.sleep(RELOAD_INTERVAL_SECONDS)
            try:
                if (version := self._get_file_version()) != self._version:
                    self._version = version
                    self.current = nk.load(self.path)
            except (OSError, nk.InputError) as error:
                logging.warning("Keeping the previous model: %s", error)


def create_app(path: str) -> FastAPI:
    app, models = FastAPI(title="nearkin"), ReloadingModel(path)

    @app.get("/model")
    def describe_model() -> dict:
        return models.current.metadata_

    # With `async`, requests take turns. A thread for each would only add contention for the GIL.
    @app.post("/predict")
    async def predict_row(
        row: Annotated[dict[str, Cell], Body()], top: Annotated[int, Query(ge=0, le=MAX_NEIGHBOR_COUNT)] = 3
    ) -> dict:
        model = models.current  # One request sees one model.
        names = [column.name for column in model.schema_.used_columns]
        if unknown_names := sorted(row.keys() - set(model.schema_.names)):
            raise HTTPException(422, f"Unknown columns {unknown_names}. The model takes {names}.")
        query = {name: row.get(name) for name in names}
        if all(value is None for value in query.values()):
            raise HTTPException(422, f"Give a value for some of {names}.")
        try:
            for column in model.schema_.used_columns:
                cell = query[column.name]
                if column.traits.is_image or getattr(column.options.get("model"), "modality", "") == "image":
                    # A client must not be able to name files on the server.
                    raise HTTPException(422, f"Column {column.name!r} holds images, which are not served.")
                if isinstance(cell, str) and len(column.parse_cells([cell]).invalid_rows):
                    raise HTTPException(422, f"Column {column.name!r} cannot be {cell!r}.")
            prediction = model.predict_table(query, coverage=0.9, far=True).row(0, named=True)
            reasons = model.explain(query, top).drop("query", "prediction").to_dicts() if top else []
        except nk.InputError as error:
            raise HTTPException(422, str(error)) from None
        return {**prediction, "reasons": reasons, "model": model.metadata_["content_hash"]}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a saved nearkin model on loopback.")
    parser.add_argument("model", help="a file that `nearkin fit` wrote")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    uvicorn.run(create_app(options.model), host="127.0.0.1", port=options.port, log_level="warning")
