from lanseg.system.runtime import import_paddle

import_paddle()
