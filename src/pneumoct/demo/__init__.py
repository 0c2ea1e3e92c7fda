"""The bundled sample chest, and the opacities that are painted into it."""
