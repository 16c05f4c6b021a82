"""Extracts Parquet files into the flat files from which the C++ loader builds its cache entry.

For the Nth column of embedded images, `images-N.bytes` has the encoded files, and `images-N.ranges` has the
offset and size of each as two uint64 values. `columns.jsonl` has the other columns, and `manifest.json` has
the names of the image columns and the class names in the schema.
"""

import json
import math
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

_ROWS_PER_BATCH = 64
_READ_BUFFER_BYTES = 1 << 20
# A longer value, such as a document or an embedding, is not a label. It would exceed the limit for a line.
_MAX_CELL_LENGTH = 4096


def _is_binary(data_type: Any) -> bool:
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))


def _is_image(data_type: Any) -> bool:
    if pa.types.is_struct(data_type):
        return any(field.name == "bytes" and _is_binary(field.type) for field in data_type)
    return _is_binary(data_type)


def _is_flat(data_type: Any) -> bool:
    """Returns whether values of this type are scalars or lists of scalars."""
    element_type = getattr(data_type, "value_type", data_type)
    return not pa.types.is_nested(element_type) and not _is_binary(element_type)


def _read_class_names(schema: Any) -> dict[str, list[str]]:
    """Returns the names of each `ClassLabel` feature, or list of them, in Hugging Face's schema metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {}
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(element, dict) and element.get("_type") == "ClassLabel" and element.get("names"):
            class_names[column] = [str(name) for name in element["names"]]
    return class_names


def _describe_schema(schema: Any) -> dict[str, Any]:
    return {
        "image_columns": [field.name for field in schema if _is_image(field.type)],
        "flat_columns": [field.name for field in schema if _is_flat(field.type)],
        "nested_columns": [
            field.name for field in schema if not _is_image(field.type) and not _is_flat(field.type)
        ],
        "class_names": _read_class_names(schema),
    }


def _read_batches(paths: list[Path]) -> Iterator[tuple[Path, dict[str, Any], list[dict[str, Any]]]]:
    """Yields a file, the description of its schema, and a few of its rows without their nested columns."""
    first_manifest = None
    for path in paths:
        try:
            with path.open("rb") as stream:
                parquet_file = pq.ParquetFile(stream, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
                manifest = _describe_schema(parquet_file.schema_arrow)
                first_manifest = first_manifest or manifest
                if not manifest["image_columns"]:
                    raise ValueError(
                        f"none of its columns {parquet_file.schema_arrow.names} has embedded images; "
                        "save a table of image paths as CSV"
                    )
                if manifest != first_manifest:
                    raise ValueError(
                        f"its columns or classes differ from those of {paths[0]}; select one dataset"
                    )
                columns = manifest["image_columns"] + manifest["flat_columns"]
                for batch in parquet_file.iter_batches(_ROWS_PER_BATCH, columns=columns, use_threads=False):
                    yield path, manifest, batch.to_pylist()
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"{path} is not a valid Parquet file ({error}); download it again") from error
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


def _get_image_bytes(value: Any, parquet_path: Path) -> bytes:
    """Returns no bytes for a missing image, which the loader then reports as a corrupt sample."""
    if isinstance(value, dict):
        if value["bytes"] is None and value.get("path"):
            raise ValueError(
                f"{parquet_path} has only the path of the image {value['path']}; embed the images, or save "
                "the table as CSV"
            )
        value = value["bytes"]
    return bytes(value or b"")


def _to_cell(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_cell(element) for element in value] if len(str(value)) <= _MAX_CELL_LENGTH else {}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return {} if isinstance(value, str) and len(value) > _MAX_CELL_LENGTH else value


def main(request: bytes) -> bytes:
    """`request` has the output directory and the Parquet files, separated by null bytes."""
    output_directory, *paths = (Path(os.fsdecode(path)) for path in request.split(b"\0"))
    manifest = None
    with ExitStack() as stack:
        table_file = stack.enter_context((output_directory / "columns.jsonl").open("w", encoding="utf-8"))
        image_files: dict[str, Any] = {}
        for path, manifest, rows in _read_batches(paths):
            for index, column in enumerate(manifest["image_columns"]):
                if column not in image_files:
                    image_files[column] = [
                        stack.enter_context((output_directory / f"images-{index}.{extension}").open("wb"))
                        for extension in ("bytes", "ranges")
                    ]
                bytes_file, ranges_file = image_files[column]
                for row in rows:
                    image_bytes = _get_image_bytes(row[column], path)
                    ranges_file.write(struct.pack("<QQ", bytes_file.tell(), len(image_bytes)))
                    bytes_file.write(image_bytes)
            for row in rows:
                cells = {column: _to_cell(row[column]) for column in manifest["flat_columns"]}
                cells |= {column: {} for column in manifest["nested_columns"]}
                table_file.write(json.dumps(cells, ensure_ascii=False, default=str) + "\n")
    if manifest is None:
        raise ValueError("there are no rows; select other files")
    (output_directory / "manifest.json").write_text(json.dumps(manifest))
    return b""
