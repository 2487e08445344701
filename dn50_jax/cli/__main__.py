from dn50_jax.cli import main

main()
