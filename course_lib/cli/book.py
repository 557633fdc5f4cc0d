"""Build the book, with its slides."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--serve", action="store_true", help="then serve it to this computer alone")
    add("--port", type=int, default=8000, help="for --serve (default 8000)")
    add("--execute", nargs="*", metavar="NN", help="first run these chapters, or all, from source")


def run(arguments: argparse.Namespace) -> None:
    from course_lib import publishing

    if arguments.execute is not None:
        publishing.execute_chapters(arguments.execute)
    site = publishing.build_book()
    print(f"The book is built. Open {(site / 'index.html').as_uri()}")
    if arguments.serve:
        with publishing.create_local_server(site, arguments.port) as server:
            print(f"Serving at http://127.0.0.1:{server.server_port}/ until Ctrl-C.", flush=True)
            server.serve_forever()
