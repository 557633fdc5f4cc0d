import os

# Kernels inherit this, so a chapter's claims are binding in every test, nbval's included.
os.environ["COURSE_STRICT_CLAIMS"] = "1"
