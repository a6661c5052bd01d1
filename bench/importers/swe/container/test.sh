#!/bin/bash
# Runs the grader with a Python that is not the repository's, if the image has one.
for python in /opt/miniconda3/bin/python3 /usr/bin/python3 python3; do
    if "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2> /dev/null; then
        exec "$python" -I /tests/grade.py
    fi
done
echo "The image has no Python 3.8 or later, which the grader needs" >&2
exit 1
