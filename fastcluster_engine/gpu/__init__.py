"""What makes a GPU safe to choose by default. It stands above the backends, and compares them.

- `cost` estimates whether a job gains from a card.
- `checked` runs a small trial from `trials` before each variant of a kernel is first used.
- `call` holds what one public call did on a card, so that it can be undone and run on the CPU.

`backends.dispatching` joins them. Importing these modules does not import CuPy.
"""
