"""One declaration per benchmark. A new file here is found without any other edit."""
