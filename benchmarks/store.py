"""A small S3 server on loopback that answers each request late. It costs far less CPU than moto."""

import asyncio
import hashlib
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from aiohttp import web

LATENCY, PIECE = 0.030, 1 << 18
MODIFIED = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
objects, log = {}, []


def xml(name, content):
    return web.Response(text=f"<{name}>{content}</{name}>", content_type="application/xml")


def listing(bucket, query):
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    spell = quote if query.get("encoding-type") else escape
    files, folders = [], {}
    for (own, key), (content, tag) in sorted(objects.items()):
        if own != bucket or not key.startswith(prefix):
            continue
        if delimiter and delimiter in (rest := key[len(prefix) :]):
            folder = spell(prefix + rest.partition(delimiter)[0] + delimiter)
            folders[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
        else:
            files.append(
                f"<Contents><Key>{spell(key)}</Key><Size>{len(content)}</Size><ETag>{tag}</ETag>"
                "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
            )
    head = f"<KeyCount>{len(files) + len(folders)}</KeyCount><IsTruncated>false</IsTruncated>"
    head += "<EncodingType>url</EncodingType>" * (spell is quote)
    return xml("ListBucketResult", head + "".join([*files, *folders.values()]))


async def answer(request):
    if request.path == "/requests":
        taken, log[:] = log[:], []
        return web.json_response(taken)
    await asyncio.sleep(LATENCY)
    bucket, _, key = request.path[1:].partition("/")
    log.append([request.method, key])
    if request.method == "POST":
        for each in ElementTree.fromstring(await request.read()).findall(".//{*}Key"):
            objects.pop((bucket, each.text), None)
        return xml("DeleteResult", "")
    if not key:
        return listing(bucket, request.query)
    if request.method == "DELETE":
        objects.pop((bucket, key), None)
        return web.Response(status=204)
    source = request.headers.get("x-amz-copy-source")
    if request.method == "PUT" and not source:
        content = await request.read()
        objects[bucket, key] = content, (tag := f'"{hashlib.sha1(content).hexdigest()}"')
        return web.Response(headers={"ETag": tag})
    wanted = tuple(unquote(source).lstrip("/").split("/", 1)) if source else (bucket, key)
    if wanted not in objects:
        return web.Response(status=404, text="<Error><Code>NoSuchKey</Code></Error>")
    content, tag = objects[wanted]
    if source:
        objects[bucket, key] = content, tag
        return xml("CopyObjectResult", f"<ETag>{tag}</ETag>")
    headers = {"ETag": tag} | MODIFIED
    if "Range" not in request.headers:
        return web.Response(body=content, headers=headers)
    start, stop, _ = request.http_range.indices(len(content))
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
    response = web.StreamResponse(
        status=206, headers=headers | {"Content-Length": str(stop - start)}
    )
    await response.prepare(request)
    for first in range(start, stop, PIECE):  # asyncio would copy a large body several times over
        await response.write(memoryview(content)[first : min(first + PIECE, stop)])
    return response


@contextmanager
def slow_store():
    """The endpoint of a server in a process of its own."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


async def serve():
    app = web.Application(client_max_size=1 << 30)
    app.router.add_route("*", "/{path:.*}", answer)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
