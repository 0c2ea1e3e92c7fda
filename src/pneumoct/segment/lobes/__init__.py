"""The five lobes and the fissures between them."""
