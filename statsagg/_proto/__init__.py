"""Message schemas, and the modules that protoc writes from them."""
