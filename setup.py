from pathlib import Path

from setuptools import find_packages, setup

PLOTS = ["matplotlib"]
EXAMPLES = [*PLOTS, "scikit-learn"]

setup(
    name="keras-cinit",
    version="0.3.0",
    description="Correct weight initializers for complex-valued networks in Keras 3",
    long_description=Path(__file__).with_name("README.rst").read_text("utf-8"),
    long_description_content_type="text/x-rst",
    python_requires=">=3.14",
    packages=find_packages(include=["keras_cinit*"]),
    package_data={"keras_cinit": ["py.typed"]},
    install_requires=[
        "tensorflow",
        "keras>=3.15",
        "numpy>=2,<2.6",  # TensorFlow 2.22 fails to import with NumPy 2.6.
        "rich",
        "scipy",
        "threadpoolctl>=3.5",
    ],
    extras_require={
        "jax": ["jax"],
        "torch": ["torch"],
        "plots": PLOTS,
        "examples": EXAMPLES,
        "tests": [*EXAMPLES, "hypothesis", "keras-complex>=0.4", "pytest", "pytest-xdist"],
        "export": ["ai-edge-litert", "onnx", "onnxruntime", "onnxscript", "tf2onnx>=1.17"],
        "peers": ["complextorch>=2.1.1"],
        "dev": ["mypy", "ruff", "sphinx"],
    },
    classifiers=[
        "Programming Language :: Python :: 3.14",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
)
